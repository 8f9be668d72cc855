"""The Spend page, and the caps."""
