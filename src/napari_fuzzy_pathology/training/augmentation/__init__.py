"""Random changes of geometry, stain, artifacts and camera.

Between the crop and the camera, an image is float32 RGB from 0 to 255, and ``diameter`` is that of
its typical nucleus in pixels.
"""
