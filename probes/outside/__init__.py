"""Exchange videos with other tools: take in final videos and step folders, and give out final videos."""
