"""Newton's method for any smooth loss, and the Hessians that make it fast for softmax."""
