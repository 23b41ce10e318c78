"""The layers that turn feature maps into boxes and scores."""
