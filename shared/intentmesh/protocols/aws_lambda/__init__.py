"""The mesh's own envelope, as the event of a Lambda function."""
