"""A shared base and one thin LightningDataModule a dataset."""
