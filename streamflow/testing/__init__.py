"""Scenario files and a pytest fixture, which both run the production engine on virtual time."""
