"""Signal processing: cepstra, pitch, voice activity detection and augmentation."""
