"""What each process of a run did, and when: the records, and the pictures of them."""
