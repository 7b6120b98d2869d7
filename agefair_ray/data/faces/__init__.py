"""Image decoding, face detection, alignment and the face store."""
