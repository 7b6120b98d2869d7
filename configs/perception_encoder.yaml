# Perception Encoder (PE-Core B/16), whose weights are Apache-2.0. Pass the data with --data.
# Its accuracy is unmeasured: the other settings are the defaults, which were chosen for CLIP.
# See "Replacing the encoder" in docs/method.md, also for the detector's and the data's terms.
training:
  backbone: vit_pe_core_base_patch16_224.fb
