"""Output probability distributions (OPDs): secondary models of primary models' log-likelihoods."""
