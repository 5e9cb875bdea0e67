"""Applying a saved model to images: inputs, saliency maps and output formats."""
