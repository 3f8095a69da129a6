"""Everything that reads our topics: agents, the alert consumer, the archiver and the rest."""
