"""Renders a program's diagrams as Mermaid text and as SVG."""
