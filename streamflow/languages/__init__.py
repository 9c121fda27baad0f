"""The five language front ends. Each front end lowers its source files to a `Program` and executes nothing."""
