"""The web console of ``run --http``: a single-page application in assets/, and the JSON routes that it calls."""
