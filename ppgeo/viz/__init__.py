"""Pictures, saliency, videos and reports."""
