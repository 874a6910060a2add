"""Works out which programs a shell script would call, and with what. It runs none of them."""
