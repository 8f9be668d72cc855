"""The model providers' formats, and the tool rounds in a conversation. No network and no storage."""
