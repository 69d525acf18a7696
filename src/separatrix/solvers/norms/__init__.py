"""Any norm and any growth."""
