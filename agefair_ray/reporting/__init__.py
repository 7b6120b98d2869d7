"""Render the results of runs, audits and sweeps as HTML, Markdown, tables and terminal text."""
