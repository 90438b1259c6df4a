"""Taking files from watched folders."""
