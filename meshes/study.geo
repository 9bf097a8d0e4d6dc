// The study's domain: the unit square with two buildings. Mesh it with `gmsh -2 study.geo`.
SetFactory("OpenCASCADE");
Rectangle(1) = {0, 0, 0, 1, 1};
Rectangle(2) = {0.25, 0.15, 0, 0.10, 0.25};
Rectangle(3) = {0.60, 0.60, 0, 0.15, 0.25};
BooleanDifference(4) = {Surface{1}; Delete;}{Surface{2, 3}; Delete;};

e = 1e-3;
Physical Curve("left") = Curve In BoundingBox{-e, -e, -e, e, 1 + e, e};
Physical Curve("right") = Curve In BoundingBox{1 - e, -e, -e, 1 + e, 1 + e, e};
Physical Curve("bottom") = Curve In BoundingBox{-e, -e, -e, 1 + e, e, e};
Physical Curve("top") = Curve In BoundingBox{-e, 1 - e, -e, 1 + e, 1 + e, e};
Physical Curve("obstacles") = Curve In BoundingBox{e, e, -e, 1 - e, 1 - e, e};
Physical Surface("air") = {4};

Mesh.MeshSizeMin = 0.1;
Mesh.MeshSizeMax = 0.1;
