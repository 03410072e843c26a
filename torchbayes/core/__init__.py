"""What all models share: inputs, errors, settings, learnt state and chunking."""
