"""The field's files of features and detections, read and written."""
