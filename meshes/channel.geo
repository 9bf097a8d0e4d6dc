// A channel with a pier and a patch of polluted sediment. `gmsh -2 channel.geo` makes channel.msh.
Point(1) = {0, 0, 0};
Point(2) = {10, 0, 0};
Point(3) = {10, 4, 0};
Point(4) = {0, 4, 0};
Point(5) = {4, 2, 0};
Point(6) = {5, 1.5, 0};
Point(7) = {6, 2, 0};
Point(8) = {5, 2.5, 0};
Point(9) = {1, 1, 0};
Point(10) = {2, 1, 0};
Point(11) = {2, 2, 0};
Point(12) = {1, 2, 0};

// Three quadrilaterals: the outline, the pier and the patch.
For loop In {0:2}
  For side In {1:4}
    Line(4 * loop + side) = {4 * loop + side, 4 * loop + side % 4 + 1};
  EndFor
  Curve Loop(loop + 1) = {4 * loop + 1 : 4 * loop + 4};
EndFor
Plane Surface(1) = {1, 2, 3};
Plane Surface(2) = {3};

Physical Curve("inlet", 1) = {4};
Physical Curve("outlet", 2) = {2};
Physical Curve("banks", 3) = {1, 3};
Physical Curve("pier", 4) = {5:8};
Physical Surface("water", 5) = {1, 2};
Physical Surface("sediment", 6) = {2};

Mesh.MeshSizeMax = 0.5;
