"""Stage 1 (depth, pose, camera) and stage 2 (single-frame ego-motion)."""
