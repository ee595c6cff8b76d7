"""Test an inference server under hostile network timing."""
