"""Black boxes, and the networks, trees and training that they are made of."""
