"""Text formats: delimited tables, maps, phone labels, settings and calibration files."""
