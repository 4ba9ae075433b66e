"""MLflow as a view of run folders. Nothing else imports mlflow."""
