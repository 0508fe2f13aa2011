"""Label resolution and classification on fixed feature vectors, without the mm* packages.

``docs/estimator.md`` describes the method.
"""
