from treepolicy.verification.proofs.proving import constant_policy

__all__ = ["constant_policy"]
