"""The expression tree that all languages share, with the CEL parser, the type checker and the compiler."""
