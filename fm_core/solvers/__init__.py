"""The methods that find a model's weights, given encoded rows and every hyperparameter."""
