# SigLIP 2 ViT-B/32, whose weights are Apache-2.0. Pass the data with --data.
# Its accuracy is unmeasured: the other settings are the defaults, which were chosen for CLIP.
# See "Replacing the encoder" in docs/method.md, also for the detector's and the data's terms.
training:
  backbone: vit_base_patch32_siglip_256.v2_webli
