"""Signal processing: Fourier transforms and spectrograms."""
