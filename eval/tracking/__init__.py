"""MLflow as a view of run folders. Nothing else imports mlflow."""

from backends.moved import forwarding

__getattr__ = forwarding(__name__)
