"""Making TFLite models, and holding their conversions against LiteRT's reference kernels."""
