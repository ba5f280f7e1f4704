"""The HTML report. These modules gather its data, and the scripts in ``assets`` draw it."""
