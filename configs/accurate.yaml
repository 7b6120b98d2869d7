# The default network at CLIP's native resolution. Pass the data with --data.
# It needs about twice the default's computation. docs/results.md has its accuracy.
training:
  input_size: 224
