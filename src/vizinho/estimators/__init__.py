"""The scikit-learn estimators. They validate parameters and delegate the computation to lower packages."""
