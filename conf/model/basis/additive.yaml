_target_: torchbayes.AdditiveBasis
interactions: auto  # or null, for no pairs and no kernel
