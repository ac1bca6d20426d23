"""The study of Prol Prieto (2024): what a network trained on coarse labels keeps of fine ones."""
