"""What is said of a fit once it has ended: covariance, intervals, summary, storage, prediction."""
