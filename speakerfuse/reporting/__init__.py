"""Presentation of results: tables, the HTML report and plots."""
