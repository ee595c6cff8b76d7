"""Load and failures against the proxy itself, as a real process. docs/robustness.md describes the trials."""
