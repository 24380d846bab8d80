"""Up to 2^32 inputs, made on the device and sifted, so that the host judges only a few."""
