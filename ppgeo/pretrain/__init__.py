"""Self-supervised pretraining on driving video, in two stages.

Stage 1 ("geometry") learns depth, the camera's motion and its intrinsics by warping each frame's neighbours into it.
Stage 2 ("motion") freezes that model as a teacher, and trains an encoder to predict the coming motion from one frame.
"""
