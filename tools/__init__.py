"""What builds cnnctl. None of it is installed."""
