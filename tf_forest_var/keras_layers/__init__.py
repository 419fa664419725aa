"""The one definition of each layer. Keras 3 and tf_keras each add their own base class."""
