"""Score normalisation, calibration and fusion."""
