"""What a converted model computes that its original does not."""
