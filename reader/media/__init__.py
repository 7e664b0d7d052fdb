"""Images and audio: what a caller asks of them, decoding their files, and cropping and resizing."""
