"""The torch modules that members consist of."""
